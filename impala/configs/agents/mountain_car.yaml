# MountainCarConfig of impala.agents: the constructor arguments of each type of agent.
random: {}
linear_q:
  eps: {eps_initial: 0.3}
  final_reward: 500
  learning_rate: 0.03
  rbf_gammas: [80, 40, 20, 10]
  features_per_gamma: 100
  observation_scale: [1.2, 0.07]
dqn: &dqn
  model_architecture: {learning_rate: 1e-3}
  double: false
  reward_scale: 0.03
  env_wrappers: &scaled ["impala.agents.presets:scale_to_bounds"]
  eps: {eps_initial: 0.1}
  buffer_size: 200
  final_reward: 650
double_dqn: {<<: *dqn, double: true}
dueling_dqn: &dueling
  <<: *dqn
  model_architecture: {learning_rate: 1e-3, dueling: true}
double_dueling_dqn: {<<: *dueling, double: true}
actor_critic:
  env_wrappers: *scaled

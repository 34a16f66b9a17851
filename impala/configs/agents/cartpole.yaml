# CartPoleConfig of impala.agents: the constructor arguments of each type of agent.
random: {}
linear_q:
  eps: {eps_initial: 0.4}
  final_reward: -200
  # Unscaled, the pole's angle spans a fifth of the clamp, and some seeds never learn.
  observation_scale: [2.4, 3, 0.21, 3]
dqn: &dqn
  model_architecture: {learning_rate: 1e-3}
  double: false
  # Adam moves a weight by about the learning rate, so a low rate needs small values to reach.
  reward_scale: 0.03
  eps: {eps_initial: 0.5, decay: 2e-4, eps_min: 0.002}
  final_reward: -1000
double_dqn:
  <<: *dqn
  model_architecture: {learning_rate: 1e-4}
  double: true
  reward_scale: 0.003
dueling_dqn:
  <<: *dqn
  model_architecture: {learning_rate: 1e-4, dueling: true}
  reward_scale: 0.003
double_dueling_dqn:
  <<: *dqn
  model_architecture: {learning_rate: 1e-3, dueling: true}
  double: true
reinforce:
  model_architecture: {hidden_layers: [128, 128]}
actor_critic:
  model_architecture: {hidden_layers: [128]}
ppo:
  use_gae: true

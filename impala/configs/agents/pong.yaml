# PongConfig of impala.agents: the constructor arguments of each type of agent.
random: {}
dqn: &dqn
  model_architecture: {hidden_layers: [], learning_rate: 1e-4}
  double: false
  reward_scale: 1.0
  eps: {eps_initial: 1.1, decay: 2.5e-5, decay_schedule: linear}
  buffer_size: 10000
double_dqn: {<<: *dqn, double: true}
dueling_dqn: &dueling
  <<: *dqn
  model_architecture: {hidden_layers: [], learning_rate: 1e-4, dueling: true}
double_dueling_dqn: {<<: *dueling, double: true}

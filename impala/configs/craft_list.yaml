progress_signal: advantage
eval_every: 1e6
total_environment_frames: 1e7

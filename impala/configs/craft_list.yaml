progress_signal: advantage
# Plain Exp3 stays with the get tasks long after they are learned.
teacher_memory: 600
switch_tasks_every_k_frames: 2500
total_environment_frames: 1.6e7

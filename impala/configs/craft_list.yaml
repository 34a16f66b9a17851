progress_signal: advantage
# Exp3 never forgets. With shorter periods it settles on the first task that shows progress.
switch_tasks_every_k_frames: 8000
total_environment_frames: 8e6

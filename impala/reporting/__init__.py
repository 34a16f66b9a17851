"""What a run tells its user: the console, logs, summaries, scores and curves."""

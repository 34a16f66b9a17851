# Several games share one policy, so they share one set of actions.
full_action_space: true
all_buttons: true

stagger_resets: true

# Several scenarios share one policy, and their rewards differ a hundredfold.
all_buttons: true
popart: true

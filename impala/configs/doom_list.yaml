# Several scenarios share one policy, and their rewards differ a hundredfold.
algorithm: impala
game_variables: [auto]
all_buttons: true
popart: true

# The keys that every optimiser has. Any other is an argument of its class.
decay_norms_and_biases: false
schedule: cosine  # or step, or constant
warmup_epochs: 0.5
step_epochs: 5
step_factor: 0.8
average: 0.0  # decay of the weights' exponential moving average (EMA); 0 is none

_target_: every_step.EveryStep
hidden_dim: ${hidden_dim}

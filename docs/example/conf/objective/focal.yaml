_target_: focal_loss.FocalLoss
gamma: 2.0

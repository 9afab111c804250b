defaults: [common, _self_]

_target_: torch.optim.AdamW
weight_decay: 0.1

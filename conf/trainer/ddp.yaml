defaults: [default, _self_]

strategy: ddp
devices: auto

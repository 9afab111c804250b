defaults: [timm, _self_]

weights: resnet18.a1_in1k

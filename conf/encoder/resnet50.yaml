defaults: [timm, _self_]

weights: resnet50.a1_in1k
stages: 2

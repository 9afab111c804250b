defaults: [timm, _self_]

weights: resnet152.tv_in1k

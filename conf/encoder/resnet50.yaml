defaults: [timm, _self_]

weights: resnet50.tv_in1k

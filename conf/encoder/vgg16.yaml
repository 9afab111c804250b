defaults: [timm, _self_]

weights: vgg16.tv_in1k

defaults: [timm, _self_]

weights: resnet50.tv_in1k  # torchvision's, which the source systems use

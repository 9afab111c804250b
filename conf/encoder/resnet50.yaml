defaults: [timm, _self_]

weights: resnet50.a1_in1k
stages: ${if:${is_one_of:${.weights},resnet50.a1_in1k},2,1}  # 2 suits these weights, not any

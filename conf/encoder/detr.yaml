name: detr
weights: facebook/detr-resnet-50
pretrained: true
size: 448
regions: 36  # of its 100 object queries

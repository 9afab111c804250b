defaults: [siglip, _self_]

name: dinov2
weights: facebook/dinov2-small
grid: 8

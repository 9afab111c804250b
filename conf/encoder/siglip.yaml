defaults: [timm, _self_]

name: siglip
weights: google/siglip2-base-patch16-224
grid: 7

defaults: [siglip, _self_]

weights: google/siglip2-large-patch16-256

name: grid
encoder_dim: ${encoder_dim}  # null leaves the regions unprojected
standardise: true  # give each feature vector zero mean and unit variance
dropout: 0.3
layer_norm: false  # after the projection, in place of ReLU
pooled_region: ${is_one_of:${oc.select:encoder.name,null},siglip,dinov2}  # add the backbone's pooled vector

defaults: [cross_entropy, _self_]

name: self_critical
from_epoch: ???  # the epochs before it use cross-entropy; 1 suits init_from
samples: 5  # per image
lr: 0.00005

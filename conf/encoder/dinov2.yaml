name: dinov2
weights: facebook/dinov2-small
pretrained: true
size: null  # pixels; null is the weights' own
resize: null  # the shorter side before a crop; null squashes the whole picture
grid: 8  # pool the regions to grid x grid
bfloat16: true  # extract in bf16 where the device has it, which is faster

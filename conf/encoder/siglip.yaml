name: siglip
weights: google/siglip2-base-patch16-224
pretrained: true
size: null  # pixels; null is the weights' own
resize: null  # the shorter side before a crop; null squashes the whole picture
grid: null  # pool the regions to grid x grid
bfloat16: true  # extract in bf16 where the device has it, which is faster
int8: ${.bfloat16}  # and in 8-bit integers on an x86 processor, which is faster still

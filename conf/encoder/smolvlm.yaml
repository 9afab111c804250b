name: smolvlm
weights: HuggingFaceTB/SmolVLM-256M-Instruct
pretrained: true
bfloat16: true  # extract in bf16 where the device has it, which is faster
int8: ${.bfloat16}  # and in 8-bit integers on a processor that has VNNI, which is faster still

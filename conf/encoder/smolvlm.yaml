name: smolvlm
weights: HuggingFaceTB/SmolVLM-256M-Instruct
pretrained: true
bfloat16: true  # extract in bf16 where the device has it, which is faster
int8: ${.bfloat16}  # and in 8-bit integers on an x86 processor, which is faster still

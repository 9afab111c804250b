name: smolvlm
weights: HuggingFaceTB/SmolVLM-256M-Instruct
pretrained: true
bfloat16: true  # extract in bf16 where the device has it, which is faster

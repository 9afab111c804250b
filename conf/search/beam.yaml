method: beam
beam_size: 3

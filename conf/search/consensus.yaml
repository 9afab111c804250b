method: consensus
beam_size: 4
temperature: 0.8

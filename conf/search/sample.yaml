method: sample

"""Our speed beside what users would run instead. docs/results.md has the methods.

Memory is the peak resident size, after the warm-up, of a contender's process and any that it
starts. Among several peers, a ratio is beside the one with the lowest median time. A row is not met
while any of its contenders is missing, fails, is left out or does other work.

On CUDA, the model is by default a randomly initialised Llama of 1B parameters, in bfloat16. The
clock waits for the card, and memory is the card's.
"""

"""GPTQ: round a matrix a few columns at a time, and let the later columns make up for the error.

Frantar, Ashkboos, Hoefler and Alistarh, "GPTQ: Accurate Post-Training Quantization for Generative
Pre-trained Transformers", 2022, arXiv:2210.17323. Here each matrix also corrects the errors of the
rounded layers before it, and the results are ggml's own block types.

    rounding.py     rounds each output that asks for it, or finds it in tensor_cache.py
    sweep.py        goes through the model once, stage by stage, for several outputs
    paired_pass.py  runs the original and the rounded model up to a stage (../replay/)
    stage.py        rounds the matrices that share that stage's input
    matrix/         the mathematics of one matrix: its Hessian, scales, codebooks and packing
"""

"""GPTQ: round a matrix a few columns at a time, and let the later columns make up for the error.

Frantar, Ashkboos, Hoefler and Alistarh, "GPTQ: Accurate Post-Training Quantization for Generative
Pre-trained Transformers", 2022, arXiv:2210.17323. Here each matrix also corrects the errors of the
rounded layers before it, and the results are ggml's own block types.

    rounding.py     rounds each output that asks for it, or finds it in tensor_cache.py
    sweep.py        goes through the model once, stage by stage, for several outputs
    paired_pass.py  runs the original and the rounded model up to a stage (../replay/)
    stage.py        rounds the matrices that share that stage's input
    matrix/         the mathematics of one matrix: its Hessian, scales, codebooks and packing

1. Two chunks are held out. About 2,000 tokens of built-in chats are added, or fewer if that is
   over a third of the text. A calibration on prose alone gains almost nothing on conversations.
2. Matrices that share an input share its Hessian. The fewer tokens it has for each column, the
   nearer it is moved to its diagonal. An expert's also borrows from its layer's, except in its last
   matrix, whose input is its own, and is damped more. For keys and values, the token that opens a
   sequence counts 256 times, since all others attend to it.
3. Each row moves half of the way to the least-squares fit of the original model's result, and by at
   most a quarter of its length. A layer's experts share one fit, and a router moves although it is
   not rounded. Where a result joins the residual stream, the fit mends the stream's error.
4. Groups of columns are rounded in order of falling cost, each with a newly searched scale and
   offset. IQ2 and IQ3 round eight columns at once, to points of their grids. The weights first grow
   by as much as rounding would shorten them, up to 2.5%.
5. A tensor that does better on the held-out chunks with plain rounding gets that. So do an untied
   embedding and an MTP layer, since calibration multiplies by neither.

These were tried and left out:

    A second pass over the groups          2 to 4% less error in a matrix, for twice the time
    Moving rows 85% of the way             10% more KL divergence
    Other damping, on a very short text    3 to 5% more KL divergence, at 0.4 and 2 times ours
    Weighting tokens by their routing      at most 2% less error in an expert
    Lending tokens to an expert's last     4 to 8% more error there
    Weighting tokens by their gradients    at most 2% less error in an expert
    An expert's last mending its first     1 to 2% less error in an expert
    A Hessian that leans on the weights    from 4% less to 4% more error in an expert
    Scaling or sorting an expert's units   3 to 8% less error in its last, but breaks adapters
    Scaling every input to one length      twice the KL divergence; with no limit at all, 4% more
"""

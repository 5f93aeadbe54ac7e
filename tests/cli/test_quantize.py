import json


def test_a_ladder_from_the_shell(checkpoint, glmtool):
    whole = glmtool("convert", checkpoint).stdout.strip()
    options = ["--outtype", "q8_0,q4_0", "-o", "m-{ftype}.gguf", "--tensor-type", "ffn_up=q5_0"]
    plan = glmtool("quantize", whole, *options, "--dry-run", "--verbose").stdout
    assert plan.index("bits a weight") < plan.index("token_embd")
    assert next(line for line in plan.splitlines() if "ffn_up" in line).count("Q5_0") == 2
    run = glmtool("quantize", whole, *options, "--verbose")
    assert run.stdout == "m-q8_0.gguf\nm-q4_0.gguf\n"
    assert "kernels: Q4_0, Q5_0, Q8_0." in run.stderr
    assert "ggml's quantisers" not in run.stderr
    other = glmtool("quantize", whole, *options[:2], "--tensor-type", "ffn_up=mxfp4", "--verbose")
    assert "By ggml's quantisers: MXFP4." in other.stderr
    again = glmtool("quantize", whole, *options, "--force", "--json")
    assert [file["type"] for file in json.loads(again.stdout)["files"]] == ["Q8_0", "Q4_0"]

"""What the model called sun says. The last character of the question chooses."""

from tests.support import dialects

ANSWER = "Hm¦ so¦</think>¦**Sunny**¦\n\n```py\n¦print(1 < 2)¦\n```¦<|user|>"
LINES = 50
_STORY = "¦".join(f"Line {number} of it.\n\n" for number in range(LINES))
_HOSTILE = (
    "<script>window.ran = 1</script>¦ <img src=x onerror='window.ran = 1'>"
    "¦ [link](javascript:window.ran=1)¦ ![picture](http://127.0.0.1:9/seen.png)"
)
_MARKED_UP = (
    "**注意：**这是重点。¦ 2*3*4¦ __init__.py¦\n\n\\[ \\frac{a}{b} \\]"
    "¦\n\n$$\\begin{aligned}x&=1\\\\yyyy&=2\\end{aligned}$$"
)
_REPLIES = {
    "?": dialects.DIALECTS["own"].calling.replace("Hm¦ so", "Call"),
    "y": "</think>¦It is dry.¦<|user|>",
    "#": f"</think>¦{_STORY}¦The end.¦<|user|>",
    "!": "</think>¦Endless¦ z",
    "$": f"<b>Plot</b>¦</think>¦{_HOSTILE}¦<|user|>",
    "%": f"</think>¦{_MARKED_UP}¦<|user|>",
}
THEN = {f"{last}¦<|assistant|>¦<think>": reply for last, reply in _REPLIES.items()} | {" z": " z"}

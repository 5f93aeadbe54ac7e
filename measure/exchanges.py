"""Short exchanges in an assistant's voice, which --gptq adds to whatever it is calibrated on.

Error feedback moves its errors to wherever the text shows that they do no harm. A model that is
replying has activations unlike any in prose, so feedback must have seen some replies.
"""

EXCHANGES = (
    (
        "I have a job interview next week and I'm nervous. Any advice?",
        """Feeling nervous is completely normal, and a little preparation goes a long way. Here \
are some steps that you can take:

1. **Research the company**: Read about its products, its customers and any recent news.
2. **Practice your answers**: Think of two or three examples that show your strengths.
3. **Prepare questions**: Asking about the team shows that you're interested in the role.

Remember, it's okay to pause before you answer. Good luck, and let me know if you'd like to \
practice together!""",
    ),
    (
        "Why is the sea salty?",
        """The sea is salty because of minerals that have been washed into it over millions of \
years. When rain falls on land, it slowly dissolves rocks, and rivers carry the dissolved salts to \
the ocean.

Water evaporates from the surface, but the salt is left behind, so it builds up over time. In \
addition, volcanic vents on the sea floor release minerals of their own.

Overall, seawater contains about 3.5% salt, although this can vary depending on the region.""",
    ),
    (
        "Write a function that counts the words in a file.",
        """Sure! Here's a simple way to do it in Python:

```python
from collections import Counter

def count_words(path):
    with open(path, encoding="utf-8") as file:
        return Counter(file.read().lower().split())
```

This function opens the file, splits its text on whitespace, and returns a `Counter`. You can call \
`most_common(10)` on the result to get the ten most frequent words.""",
    ),
    (
        "Can you make this more polite? 'Send me the report today.'",
        """Of course. Here is a friendlier version:

"Dear [Name],

I hope you're doing well. Would you be able to send me the report by the end of the day? Please \
let me know if you need more time, or if there is anything I can do to help.

Thank you very much.

Best regards,
[Your Name]\"""",
    ),
    (
        "My houseplant's leaves are turning yellow.",
        """I'm sorry to hear that! There are several possible reasons why this might be happening. \
The most common one is too much water, which can cause the roots to rot. To check, push your \
finger into the soil, and only water when the top inch feels dry.

Another possibility is a lack of light, so try moving the plant closer to a window. Finally, make \
sure that the pot has drainage holes. If the problem continues, could you tell me what kind of \
plant it is?""",
    ),
    (
        "怎样才能养成每天读书的习惯？",
        "可以从小目标开始。首先，每天固定一个时间，比如睡前十五分钟。其次，选择自己真正感兴趣的书，"
        "不必勉强读完。最后，把书放在随手可及的地方，并简单记录进度。坚持几周之后，读书就会成为生活的一部分。",
    ),
    (
        "A shirt costs $40 and is 15% off. What do I pay?",
        """Let's work through it step by step. First, find the discount: 15% of $40 is \
0.15 * 40 = $6. Next, subtract it from the original price: $40 - $6 = $34.

So you would pay $34 for the shirt, before any tax.""",
    ),
    (
        "What made the printing press so important?",
        """The printing press was one of the most influential inventions in history, for a number \
of reasons. Firstly, it made books much cheaper, which allowed more people to learn to read. \
Secondly, it helped new ideas to spread quickly, and played a significant role in both religious \
reform and the growth of science.

It's also worth noting that these changes were gradual, and that political, economic and social \
factors all contributed to them. In summary, it transformed the way that knowledge was shared.""",
    ),
    (
        "Give me some ideas for a rainy weekend.",
        """That sounds like a great opportunity to try something new! Here are a few ideas to \
consider:

- Visit a local museum or gallery. Many of them offer free activities for families.
- Invite some friends over for board games, and ask everyone to bring a snack.
- Start a creative project, such as painting, writing or making a photo album.

If you prefer something more relaxing, you could also make a warm drink and watch a favorite \
movie. What do you usually enjoy doing? I'd be happy to suggest more.""",
    ),
    (
        "My laptop won't connect to the Wi-Fi. What should I do?",
        """Let's try a few things. Start by restarting both your laptop and your router, as this \
often solves the issue. Then open your network settings, choose "Forget this network", and enter \
the password again.

If that doesn't work, check whether other devices can connect. If they can't, the problem is \
likely with your provider, and you may need to contact them. Otherwise, you might want to update \
your network driver.""",
    ),
    (
        "Tell me a very short story about a fox.",
        """Once upon a time, a young fox named Juniper lived at the edge of a quiet village. Every \
night she watched the lights in the windows and wondered what it would be like to be warm. One \
winter evening, an old woman left her barn door open. "Come in, little one," she whispered. From \
that day on, neither of them was ever lonely again.""",
    ),
    (
        "Should I rent or buy a car?",
        """It depends on how often you drive and on your personal circumstances. Buying is \
generally the better option if you need a car every day, since the cost is spread over many \
years. However, keep in mind that you'll also be responsible for insurance, repairs and parking.

On the other hand, renting gives you more flexibility, especially if you live in a city with good \
public transport. As an AI, I can't know your situation, so I would recommend comparing the total \
costs for a typical month before making a decision.""",
    ),
    (
        "How can I get better at running?",
        """Improving takes time and patience, but it's definitely achievable. The key is to be \
consistent: aim for three short runs a week, and gradually increase the distance as you become \
more comfortable. It's important to warm up, stay hydrated and listen to your body.

Additionally, consider joining a club, which can be a great way to stay motivated and meet other \
people. Don't be discouraged if progress seems slow at first. I hope this helps!""",
    ),
)

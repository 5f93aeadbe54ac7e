"""A text in many languages and scripts, with code, numbers and odd spacing."""

TEXT = """\
The ferry left the harbour at twenty past six, as it had on most mornings for thirty years. The \
captain no longer looked at the chart. She knew where the sandbank had moved during the winter, \
and which of the buoys had dragged its chain. Below her, a dozen passengers sat with their coats \
buttoned and their eyes closed, and a man from the bakery stood guard over eight trays of bread.

A lighthouse does not have to be bright so much as recognisable. Each one has its own pattern of \
flashes and pauses, which is printed beside it on the chart, so that a sailor who counts the \
seconds can tell one headland from the next. The pattern used to come from a ring of lenses that \
floated on mercury and was turned by clockwork. The keeper wound it every few hours, and if it \
stopped he pushed it round by hand until morning.

Bread rises because yeast turns sugar into carbon dioxide, and because wheat flour, once it is wet \
and kneaded, forms a net that can hold the gas. Rye has less of that net, which is why a rye loaf \
is dense. Cold slows the yeast more than it slows the bacteria that live beside it, so a dough \
that spends the night in a cellar tastes more sour than one that rose in an hour by the stove.

"I don't think it's the pump," she said. "We've changed that twice, and you'd hear it if it were." \
He wiped his hands and looked at the gauge again. "Then it's the valve, or there's air in the \
line." They'll know by Friday, when the part arrives. I'M SURE IT'LL FIT, the supplier had written.

清晨的菜市场总是最热闹的地方。卖豆腐的老人四点钟就起床了，他说豆子要泡够八个小时，磨出来的浆才会香。\
孩子们背着书包从摊位中间穿过去，有人停下来买了两个包子，\
一边走一边吃。到了中午，人群散去，街道又安静下来。

颱風過後，山上的道路有好幾處中斷，村民們只好沿著舊時的步道下山採買。

駅前の小さな本屋は、夜の九時まで開いている。店主は毎朝、新しく届いた本を一冊ずつ棚に並べ、\
気に入ったものには手書きのカードを添える。雨の日にはコーヒーの香りがして、客はいつもより長く立ち読みをする。

할머니는 해마다 늦가을이 되면 배추 쉰 포기로 김치를 담그신다. 온 가족이 마당에 모여 \
하루 종일 일하고, 저녁에는 삶은 고기와 함께 갓 담근 김치를 먹는다.

Поезд опоздал на сорок минут, и на маленькой станции уже не было ни одного такси. Мы оставили \
чемоданы у дежурного и пошли в деревню пешком, вдоль реки, пока совсем не стемнело.

Le marché s'installe chaque jeudi sur la place de l'église. On y trouve des œufs, du fromage de \
chèvre et, dès la fin de l'été, les premières châtaignes. À midi, il ne reste déjà presque rien.

Die Straßenbahn fährt wegen Bauarbeiten bis Ende März nur bis zum Hauptbahnhof. Fahrgäste, die \
weiter müssen, steigen dort in den Ersatzbus um und sollten zwölf Minuten mehr einplanen.

¿Cuánto tarda en crecer un olivo? Da sus primeras aceitunas a los cinco años, pero el abuelo decía \
que uno lo planta para los nietos. ¡Y tenía razón! Não há pressa: a colheita começa em novembro.

يصل الصيادون إلى الميناء قبل شروق الشمس، ويبيعون السمك على الرصيف قبل أن يشتد الحر.

बारिश के बाद गाँव के खेत हरे हो जाते हैं और बच्चे नदी के किनारे खेलने जाते हैं।

ตลาดน้ำเปิดตั้งแต่เช้า Chợ nổi họp từ sáng sớm. Το πλοίο φεύγει στις οκτώ. הספרייה סגורה בשבת.

def moving_average(values, window=3):
    if window < 1:
        raise ValueError(f"window must be positive, not {window!r}")
    total, averages = 0.0, []
    for index, value in enumerate(values):
        total += value
        if index >= window:
            total -= values[index - window]
        averages.append(total / min(index + 1, window))
    return averages

static size_t count_lines(const char *text) {
\tsize_t lines = 0;
\tfor (; *text != '\\0'; text++) {
\t\tif (*text == '\\n') lines++;
\t}
\treturn lines;
}

SELECT name, SUM(price * quantity) AS total FROM orders WHERE placed >= '2024-03-01' GROUP BY name;
{"id": 48213, "tags": ["north", "pier"], "depth": -2.5e-3, "open": true, "note": null}

The tank holds 1,250 litres and drains at 3.75 litres a minute, so it is empty after 333⅓ minutes. \
Order 9081726354 cost €47.90, or about ¥7800. For x ≥ 0, √(x²) = x, and ∑ 1/2ⁿ → 1.

  Two spaces before,   three within, and a tab\tbetween.\r
Weather: ☀️ 🌧️ 🌈, family: 👩‍👩‍👧, flag: 🇳🇴, and a rare character: 𠮷.

A river carries most of its sediment in a few days of the year. For months the water is clear and \
the bed hardly changes; then a storm in the hills doubles the flow, and stones that had lain still \
since spring begin to roll. Engineers who measure only on fine days therefore underestimate how \
fast a reservoir will fill with gravel. The same is true of many things that people try to plan \
for: the average day says little, and the rare one decides.

When the library moved to its new building, the town formed a line along the pavement and passed \
the books from hand to hand. It took most of a Saturday. The librarian had worried that they would \
arrive out of order, but they came through exactly as they had left the shelves, apart from one \
novel, which somebody near the post office had started to read.

To sort a long list by merging, cut it in half, sort each half in the same way, and then combine \
the two by always taking the smaller of their first items. Each round of merging looks at every \
item once, and the number of rounds grows only with the logarithm of the length. A million items \
therefore need about twenty rounds, and a billion about thirty.
"""

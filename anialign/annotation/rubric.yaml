# What raters see beside each dimension. Edit freely; `anialign rate` reads it when it starts.
# `marks` say what a mark means, from worst to best. They are spread evenly over the scale.
smoothness:
  en:
    title: Smoothness
    guide: No flicker, jitter or boiling lines. Held drawings and smears are fine.
    marks: [Breaks up throughout, Flickers or jumps often, A few visible glitches, One slip if you look for it, Clean from start to end]
  ja:
    title: 滑らかさ
    guide: ちらつき、ぶれ、線の揺れがないこと。コマ打ちやオバケは減点しません。
    marks: [全編で破綻している, ちらつきや飛びが多い, 目につく乱れが数か所, よく見ると乱れが一か所, 最後まで乱れがない]
motion:
  en:
    title: Motion
    guide: The subject moves fully and with purpose. A camera move alone is not motion.
    marks: ["Frozen, or only slides", Barely moves, "Moves, but stiffly", A clear action, Full acting with weight and timing]
  ja:
    title: 動き
    guide: 被写体が意図をもって大きく動くこと。カメラワークだけでは動きとしません。
    marks: [止め絵かスライドのみ, ほとんど動かない, 動くがぎこちない, 動作がはっきり分かる, 重さとタメのある芝居]
appeal:
  en:
    title: Appeal
    guide: "The frames look good: clean drawing, colour and composition."
    marks: [Unusable, Muddy or badly drawn, Passable after retouching, Good-looking, Ready for the screen]
  ja:
    title: 魅力
    guide: 作画、色、構図が美しいこと。
    marks: [使えない, 濁りや作画崩れが目立つ, 修正すれば使える, 見栄えが良い, そのまま本編に使える]
text_consistency:
  en:
    title: Prompt
    guide: The clip shows what the prompt asks for.
    marks: [Something else entirely, "The subject, but not the action", Part of the action, All but a detail, Exactly what was asked]
  ja:
    title: プロンプトとの一致
    guide: プロンプトの内容が描かれていること。
    marks: [まったく別の内容, 被写体は合うが動作が違う, 動作の一部だけ合う, 細部以外は合う, 指示どおり]
image_consistency:
  en:
    title: Start image
    guide: Style, colours and setting stay those of the start image.
    marks: [Becomes another picture, Style or setting changes, Drifts visibly, Drifts slightly, The same picture throughout]
  ja:
    title: 開始画像との一致
    guide: 画風、色、背景が開始画像のままであること。
    marks: [別の絵になる, 画風や背景が変わる, 目に見えてずれる, わずかにずれる, 最後まで同じ絵]
character_consistency:
  en:
    title: Character
    guide: Face, hair, clothes and proportions stay on model throughout.
    marks: [Becomes someone else, Often off model, Off model for a moment, One detail changes, On model throughout]
  ja:
    title: キャラクターの一貫性
    guide: 顔、髪、服、頭身が最後まで崩れないこと。
    marks: [別人になる, たびたび崩れる, 一瞬崩れる, 細部が一か所変わる, 最後まで設定どおり]

# What raters see beside each dimension. Edit freely; `anialign rate` reads it when it starts.
smoothness:
  en: {title: "Smoothness:", guide: "No flicker, jitter or boiling lines. Held drawings and smears are fine."}
  ja: {title: "滑らかさ:", guide: "ちらつき、ぶれ、線の揺れがないこと。コマ打ちやオバケは減点しません。"}
motion:
  en: {title: "Motion:", guide: "The subject moves fully and with purpose. A camera move alone is not motion."}
  ja: {title: "動き:", guide: "被写体が意図をもって大きく動くこと。カメラワークだけでは動きとしません。"}
appeal:
  en: {title: "Appeal:", guide: "The frames look good: clean drawing, colour and composition."}
  ja: {title: "魅力:", guide: "作画、色、構図が美しいこと。"}
text_consistency:
  en: {title: "Prompt:", guide: "The clip shows what the prompt asks for."}
  ja: {title: "プロンプトとの一致:", guide: "プロンプトの内容が描かれていること。"}
image_consistency:
  en: {title: "Start image:", guide: "Style, colours and setting stay those of the start image."}
  ja: {title: "開始画像との一致:", guide: "画風、色、背景が開始画像のままであること。"}
character_consistency:
  en: {title: "Character:", guide: "Face, hair, clothes and proportions stay on model throughout."}
  ja: {title: "キャラクターの一貫性:", guide: "顔、髪、服、頭身が最後まで崩れないこと。"}

kind: pasted_lesions
description: Synthetic pictures of real, model-labelled lesions pasted on other fish
source: study.synthetic.lesions.pasting
licence: MIT for the code; the photos keep their own
credit: Pasted by this project, from disease-photos outside its test third, on fish-outlines
classes: [red, sap, lice]
mask_classes: [red, sap, lice]
uses: [disease-photos, fish-outlines]
settings: {donors: disease-photos, hosts: fish-outlines, images_a_disease_and_fold: 100}

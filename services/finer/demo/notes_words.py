"""Words for the synthetic notes. People, hospitals and drugs are invented from syllables."""

GIVEN_STARTS = (
    "Or Ael Bren Cael Dov Ery Fen Gwy Hal Ise Jor Kes Lio Mav Ner Pel Quil Ros Syl Tav Ul Wre Yev Zor"
)
GIVEN_ENDS = "iel wyn ara eth ian ora ick essa und ise"
FAMILY_STARTS = (
    "Vask Quorn Brel Drav Esk Farn Grell Hesp Jurn Kolv Lusk Morv Nask Orv Prell Rusk Skarn Thesk Urv Wend "
    "Yarl Zemb Crov Blen"
)
FAMILY_ENDS = "holt wick ander by ovic stad ery mont ley sen"
PLACE_STARTS = (
    "Ambry Bram Cinder Dusk Elder Fallow Gloam Harrow Ivor Kestrel Lark Mistle Nettle Quill Thistle Wren"
)
PLACE_ENDS = "fen mere wold hythe garth combe"
DRUG_STARTS = "zel tor bex cav dru fen gal hex jiv kor lum mav nor pex quo ril sov tez ul vex"
DRUG_MIDDLES = "va ri do ne lu"
DRUG_ENDS = "mol xin pril statin zole mab olol cillin parin dine"

HOSPITAL_FORMS = (
    "{} Hospital",
    "{} General Hospital",
    "{} Medical Center",
    "{} Infirmary",
    "{} Clinic",
    "{} Community Hospital",
    "{} Memorial",
    "University Hospital {}",
)
MONTHS = "January February March April May June July August September October November December"
DATE_FORMS = (
    "{day} {name} {year}",
    "{name} {day}, {year}",
    "{year}-{month:02}-{day:02}",
    "{month}/{day}/{year}",
    "{day} {short} {year}",
    "{name} {year}",
    "{short} {day}",
)
DOSE_AMOUNTS = "0.5 1 2 2.5 4 5 10 12.5 20 25 40 50 75 100 150 250 500"
DOSE_UNITS = "mg mg mg mg mcg g mL units"

DISEASES = (
    "asthma, gout, hypertension, pneumonia, type 2 diabetes, atrial fibrillation, heart failure, "
    "chronic kidney disease, migraine, epilepsy, anemia, cellulitis, COPD, hypothyroidism, "
    "rheumatoid arthritis, psoriasis, depression, osteoporosis, sepsis, pancreatitis, "
    "urinary tract infection, pulmonary embolism, glaucoma, bronchitis, angina, lung cancer, "
    # Eponyms, which look like people's names.
    "Parkinson disease, Crohn disease, Graves disease, Hodgkin lymphoma"
)

# Text that is no entity, though it stands where one might, or looks like one.
FILLERS = {
    "unit": ("Cardiology", "Radiology", "the Emergency Department", "Ward 7", "Intensive Care", "Neurology"),
    "scale": ("Glasgow", "Braden", "Wells", "Barthel", "Morse"),
    "device": ("Foley catheter", "Holter monitor", "Hickman line", "Venturi mask"),
    "therapy": ("physiotherapy", "bed rest", "a soft diet", "breathing exercises", "compression stockings"),
    "test": ("an X-ray", "blood tests", "an ultrasound", "a CT scan", "an ECG", "a routine review"),
    "relative": ("daughter", "son", "partner", "sister", "brother", "carer"),
    "often": ("daily", "twice daily", "at night", "every 8 hours", "as needed", "weekly"),
    "title": ("Mr.", "Ms.", "Mrs.", "Mx."),
}

"""Sentences for the synthetic notes. A slot in capitals becomes a mention; the others are unmarked."""

OPENINGS = (
    "{PATIENT} was admitted to {HOSPITAL} on {DATE}.",
    "{PATIENT}, {age}, presented with {DISEASE}.",
    "Seen at {HOSPITAL} on {DATE}: {PATIENT}.",
    "On {DATE}, {title} {SURNAME} came to {unit} with {DISEASE}.",
    "Discharge note for {PATIENT}, {HOSPITAL}.",
    "Patient: {PATIENT}, seen {DATE}.",
    "{title} {SURNAME} was transferred from {HOSPITAL} with {DISEASE}.",
    "Dr. {DOCTOR} reviewed {PATIENT} on {DATE}.",
    "Thank you for referring {PATIENT} to {HOSPITAL}.",
    "{DATE}: phone call with {PATIENT} about {DISEASE}.",
    "{HOSPITAL} asked us to see {title} {SURNAME}.",
    "{PATIENT} is a {age}-year-old with {DISEASE}.",
    "Re: {PATIENT}, under {HOSPITAL} since {DATE}.",
    "Ambulance brought {PATIENT} in with suspected {DISEASE}.",
    "I met {title} {SURNAME} and a {relative} on {DATE}.",
    "{HOSPITAL}, {DATE}. Letter about {PATIENT}.",
)

TREATMENTS = (
    "Started {DRUG} {DOSE} {often} for {DISEASE}.",
    "Takes {DRUG} {DOSE} {often}.",
    "{DRUG} was raised to {DOSE} on {DATE}.",
    "Gave {DOSE} of {DRUG} in {unit}.",
    "Dr. {DOCTOR} prescribed {DRUG} {DOSE}.",
    "Switched from {DRUG} to {DRUG} {DOSE}.",
    "{DISEASE} is controlled on {DRUG}.",
    "Continue {DRUG} at {DOSE} until {DATE}.",
    "For {DISEASE}, {HOSPITAL} gave {DRUG} {DOSE}.",
    "Medication: {DRUG} {DOSE}, {DRUG} {DOSE}.",
    "Reduce {DRUG} from {DOSE} to {DOSE}.",
    "{SURNAME} tolerated {DRUG} {DOSE} well.",
    "Hold {DRUG} before {test}.",
    "Current dose of {DRUG} is {DOSE}.",
    "Added {DRUG} ({DOSE} {often}) to {therapy}.",
    "Missed two doses of {DRUG}, then took {DOSE}.",
)

FINDINGS = (
    "History of {DISEASE} and {DISEASE}.",
    "{DISEASE} was diagnosed at {HOSPITAL}.",
    "No sign of {DISEASE} on {test}.",
    "Allergic to {DRUG}.",
    "Stopped {DRUG} because of {DISEASE}.",
    "Known {DISEASE} since {DATE}.",
    "Lives with a {relative}, {PERSON}.",
    "Admitted for {DISEASE} on {DATE}.",
    "Started {therapy} for {DISEASE}.",
    "{PERSON} from {unit} suspects {DISEASE}.",
    "Family history includes {DISEASE}.",
    "{DISEASE} worsened despite {DRUG}.",
)

ASIDES = (
    "Blood pressure {high}/{low}, pulse {low}.",
    "Weight {low} kg.",
    "Glucose was {high} mg/dL.",
    "{scale} score {small}.",
    "Pain {small}/10 at rest.",
    "A {device} was placed.",
    "Transferred to {unit} for {test}.",
    "May go home with {therapy}.",
    "Drained {high} mL overnight.",
    "Continue {therapy} {often}.",
    "The hospital will call the {relative}.",
    "No known drug allergies.",
)

CLOSINGS = (
    "Follow up at {HOSPITAL} on {DATE}.",
    "Review with Dr. {DOCTOR} in {small} weeks.",
    "Signed by {PERSON}, {DATE}.",
    "Discharged on {DATE}.",
    "Referred to {HOSPITAL} for {test}.",
    "Discussed with {PERSON} at {HOSPITAL}.",
    "Next visit {DATE} in {unit}.",
    "Copy to Dr. {DOCTOR}, {HOSPITAL}.",
    "Discharged on {DRUG} {DOSE}.",
)

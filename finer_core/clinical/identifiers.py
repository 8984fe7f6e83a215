"""The built-in patterns of identifiers. Every repeat in them is bounded, so time is linear in the note."""

from collections.abc import Iterator
from functools import cache

import regex

from finer_core.clinical.dates import DATE, UNIT
from finer_core.clinical.findings import Find
from finer_core.clinical.phrases import PLAIN_SIGNS

TITLES = ("Dr", "Drs", "Doctor", "Mr", "Mrs", "Ms", "Miss", "Mx", "Prof", "Professor", "Nurse", "Sgt", "Rev")
FACILITIES = (
    *("Hospital", "Hosp", "Clinic", "Infirmary", "Hospice", "Institute", "Center", "Centre", "Ctr"),
    *("Healthcare", "Health", "Medical", "Med", "Memorial", "General", "Presbyterian", "Group", "Home"),
)
STREETS = (
    *("Street", "St", "Avenue", "Ave", "Road", "Rd", "Boulevard", "Blvd", "Lane", "Ln", "Drive", "Court"),
    *("Way", "Place", "Terrace", "Close", "Highway", "Parkway", "Circle", "Square", "Crescent", "Dr", "Ct"),
)

# Between a label and its number: "no.", "ID is", ": #".
_SIGN = r"""[\s:=\#.(*|\["'_-]"""
_LINKING = r"number|num|nbr|no|id|code|is|was|of|last\ (?:4|four)\)?"
_LINK = rf"(?:{_SIGN}{{0,4}}(?:{_LINKING})(?![a-z])){{0,3}}{_SIGN}{{0,40}}"
_CODE = r"(?:(?-i:[A-Z]{2,4})\ (?=\d{4}))?(?:[a-z]{1,6}[-/]?){0,2}\d[a-z\d]{0,30}(?:[-/.][a-z\d]{1,30}){0,6}"
_GROUPS = rf"(?:\ \d{{2,6}}(?![-/.:]\d|[a-z\d]|{UNIT}|\ (?:y|years?)\b)){{0,4}}"


def _labelled(labels: str, *, digits: int, in_prose: bool = False) -> str:
    """Return the pattern of a number of at least so many digits that one of `labels` introduces.

    After labels that also occur `in_prose`, a number with a unit is an amount.
    """
    enough = rf"(?=[a-z/-]{{0,14}}\ ?(?:\d[a-z\ /.-]{{0,3}}){{{digits}}})"
    return (
        rf"(?ix)(?<![a-z])(?:{labels}){_LINK}{enough}(?P<entity>(?>{_CODE}){_GROUPS})"
        + f"(?!{UNIT})" * in_prose
    )


def _dialled(labels: str) -> str:
    number = r"\+?\(?\d(?:[\ .()-]{0,2}\d){3,14}+"
    return rf"(?ix)(?<![a-z])(?:{labels}){_LINK}(?<![(])(?P<entity>{number})(?!{UNIT}|[/:]\d)"


_CAPITAL = r"(?:\p{Lu}')?\p{Lu}[\p{L}\p{M}]{1,30}(?:['-]\p{L}[\p{L}\p{M}]{0,30}){0,2}"
_INITIAL = r"\p{Lu}(?:\.|(?![\p{L}\d/'-]))"
# Capitals that begin a sentence or a field, and are no part of a name.
_COMMON = (
    r"(?i:the|a|an|and|or|at|in|on|to|of|for|from|with|by|is|was|has|had|he|she|his|her|who|will|no|not|our"
    r"|this|that|what|mrn|dob|ssn|age|sex|date|id|md|rn|phone|patient|pt|seen|saw|denies|reports|presents"
    r"|states)\b"
)
_PARTICLES = r"(?:(?:van|von|de|del|der|da|di|la|al|bin)\ ){0,2}"
_NAME_WORD = rf"(?:{_PARTICLES}(?!{_COMMON}){_CAPITAL}(?![\p{{L}}:])|{_INITIAL})"
_NAME = rf"{_NAME_WORD}(?:(?<!\.)\ {_NAME_WORD}|(?<=\.)\ ?(?!{_COMMON}){_NAME_WORD}){{0,3}}"
# After a title any capital begins a name, even "Dr. Will".
_TITLED = (
    rf"\b(?:{'|'.join(TITLES)}|DR|MRS|(?:MR|MS)(?=\. \p{{Lu}}{{2}}))(?:\.\s{{0,3}}|\s{{1,3}})"
    rf"(?:{_NAME}|(?<=Drs?\. ?){_CAPITAL}(?: {_NAME})?)"
)
_NAME_FIELD = (
    r"(?i:(?:(?:patient|pt|first|last|given|family|middle)(?:'s)? )?(?:sur)?name"
    r"|patient|pt|attending|author|physician|surgeon|pcp"
    r"|(?:\p{L}{1,14} )?(?:signed|dictated|seen) by)"
)
_DEGREE = r"(?:M\.D\.|(?:MD|RN|NP|PA-C|PhD|MBBS)\b(?! \d))"

_PLACE_WORD = rf"(?:(?:St|Mt|Med|Univ)\.|(?!{_COMMON}){_CAPITAL})"
_PLACE = rf"{_PLACE_WORD}(?:\ (?:(?:and|&|of)\ )?{_PLACE_WORD}){{0,4}}"
# A kind of care before "Clinic" names no place.
_SERVICE = (
    r"(?i:brief|outside|past|mental|public|home|nursing|outpatient|inpatient|pain|primary|urgent|emergency"
    r"|follow-up|\p{L}{1,20}(?:ology|iatry|iatrics?|edics?))\b"
)
_FACILITY = (
    rf"\b(?!{_SERVICE}){_PLACE} (?:(?:{'|'.join(FACILITIES[:10])}|HOSPITAL|CLINIC|CENTER|Medical Group"
    r"|Nursing Home|Health Care|Health(?! \p{L}{0,9} ?(?:ID|[Nn]umber)))\b"
    r"|(?:downtown )?(?:(?:med|medical|health) center|clinic|hospital|facility|office)\b)"
    rf"(?: (?:of|in) {_PLACE}| (?!{_COMMON}|(?i:course|day|number|stay)){_PLACE})?"
)
_ADDRESS = (
    rf"(?<![\w.])\d{{1,5}}[A-Za-z]? (?:(?:{_CAPITAL}|[NSEW]\.?|\d{{1,3}}(?:st|nd|rd|th)) ){{1,3}}"
    rf"(?:{'|'.join((*STREETS, *map(str.upper, STREETS[:-1])))})\b"
    r"(?:\.?,? (?i:apt|suite|unit|flat)\.? ?\#?\w{1,5})?|\b(?i:p\.? ?o\.? box) \d{1,6}"
)
_STATE = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]"
    "|W[AIVY]"
)
_BEFORE_ZIP = rf"(?:(?:, ?|\p{{Ll}} )(?:{_STATE})|(?i:zip|zip ?code|postal code|post ?code):?)"

_HOST = r"(?<![\w.@-])(?:[a-z\d-]{2,63}\.){1,4}(?:com|org|net|edu|gov|uk)\b(?!@)"
_BYTE, _HEX = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)", r"[\da-f]{1,4}"
_RECORD = (
    r"mrn|mr\ ?\#|emr|med(?:ical|\.)?\ ?rec(?:ords?)?|(?:hospital|unit|chart|record)\ (?:no|num\w{0,3}|\#)"
)
_PLAN = r"insur\w{0,4}|ins|policy|medicare|medicaid|hicn|mbi|hbn|member|subscriber|beneficiary"
_DOCUMENT = (
    r"id|identifier|nhs|chi|npi|dea|licen[cs]e|certificate|passport|serial|s/n|accession|csn|fin|vin|plate"
    r"|ref\.?\ (?:no|code)|reference\ (?:no|number|code)"
)
# These are words of prose too, so their numbers must be longer.
_ORDINARY = r"plan|group|record|chart|case|encounter|visit|specimen|device|number|no\.|\#"
_TELEPHONE = (
    r"(?:tele)?phone|tel|ph(?=[.:\#])|mobile|cell(?=\s?[:\#])|pager|pgr|bleep|ext|extension|contact"
    r"|call(?:\ ?back)?(?:\ (?:at|on))?"
)
_AREA_CODE = r"(?<![\w.])(?:\+?1[ .-]?)?(?:\(\d{3}\)[ -]?|\d{3}[ ./-])"
_LONG_NUMBER = rf"(?:[a-z]{{1,6}}-?\d{{5,30}}|\d{{7,30}}(?!{UNIT}|\.\d|/))"
_NINETY = r"9\d|1[01]\d"  # or more
_OLD = (
    r"(?:(?:years?|yrs?|y)[-\ .]?(?:old|of\ age)|y[/.]?o[mf]?\b|(?-i:(?:Y\ ?|/)[MF])\b"
    r"|(?-i:[MF])\b(?<=(?:^|\n|[Aa]\ |(?:hpi|cc|id|pt|patient|assessment):\ )\d+\ ?.))"
)
_NOT_YEARS = r"[\d.]\d|\d|\ ?(?:days?|weeks?|months?)"

# Of two finds with one extent, the earlier here gives the type.
_PATTERNS = (
    ("EMAIL", r"(?<![\w.+'%-])[\w.+'%-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}"),
    ("URL", r"""(?i)\b(?:(?:https?|ftp)://|www\.)[^\s<>"]{1,2000}(?<![.,;:!?)\]'])"""),
    ("URL", rf"{_HOST}(?:/\S{{0,2000}}(?<![.,;:)]))?"),
    ("IP", rf"(?<![\d.])(?:{_BYTE}\.){{3}}{_BYTE}(?!\.?\d)"),
    ("IP", rf"(?i)(?<![\w:])(?:(?:{_HEX}:){{5,7}}|(?:{_HEX}:){{1,6}}:(?:{_HEX}:){{0,5}}){_HEX}\b"),
    ("MRN", _labelled(_RECORD, digits=3)),
    ("SSN", _labelled(r"ssn|ss\ ?\#|social\ security|national\ insurance", digits=4)),
    ("HEALTH_PLAN", _labelled(_PLAN, digits=4, in_prose=True)),
    ("ACCOUNT", _labelled(r"account|acct|a/c|iban|invoice|claim", digits=4)),
    ("ID", _labelled(_DOCUMENT, digits=3)),
    ("ID", _labelled(_ORDINARY, digits=5, in_prose=True)),
    ("DATE", DATE),
    ("FAX", _dialled(r"fax|facsimile")),
    ("PHONE", _dialled(_TELEPHONE)),
    ("SSN", r"(?<![\w-])\d{3}([- ])\d\d\1\d{4}(?![\w]|-\d)"),
    ("PHONE", rf"{_AREA_CODE}\d{{3}}[ .-]?\d{{4}}(?: ?(?:x|ext\.? ?)\d{{1,5}})?(?!\d)"),
    ("PHONE", r"(?<![\w.+])(?:\+[1-9]|\(?0[1-9])(?:[ ()-]{0,2}\d){8,13}+(?![./:]\d)"),
    ("PHONE", rf"(?ix)(?<![\w.-])[2-9]\d\d(?<!00|50)-\d{{4}}(?<!00)(?![\w-]|{UNIT})"),
    ("ID", rf"(?ix)(?<![a-z\d.,-]){_LONG_NUMBER}(?:-?[a-z\d]{{1,12}}){{0,3}}"),
    ("AGE", rf"(?ix)(?<![\w.])(?P<entity>{_NINETY}|ninety(?:[-\ ]\p{{L}}{{3,5}})??)[-\ ]?{_OLD}"),
    ("AGE", rf"(?ix)\b(?:aged?|age\ of|age/sex|turned):?\ {{1,3}}(?P<entity>{_NINETY})(?!{_NOT_YEARS})"),
    ("POSTCODE", rf"{_BEFORE_ZIP} {{1,3}}(?P<entity>\d{{5}}(?:-\d{{4}})?)\b"),
    ("POSTCODE", r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"),
    ("NAME", _TITLED),
    (
        "NAME",
        rf"(?<!\p{{L}} )\b{_NAME_FIELD}[ \t]*:[ \t]{{0,40}}"
        rf"(?!{_CAPITAL} \p{{Ll}})(?P<entity>{_NAME}(?:, ?{_NAME})?)",
    ),
    ("NAME", rf"\b(?P<entity>{_NAME}), ?{_DEGREE}"),
    ("NAME", rf"\b(?i:signed|dictated|cosigned) by (?P<entity>{_NAME})"),
    ("ADDRESS", _ADDRESS),
    ("FACILITY", _FACILITY),
    ("FACILITY", rf"\b(?:St\.?|Saint|Mt\.?|Mount) (?>{_CAPITAL})(?! [Ww]ort)"),
)

TYPES = frozenset(type for type, _ in _PATTERNS)


@cache
def _compiled() -> list[tuple[str, regex.Pattern[str]]]:
    return [(type, regex.compile(pattern)) for type, pattern in _PATTERNS]


def find_identifiers(text: str) -> Iterator[Find]:
    """Yield what each pattern finds. Finds may overlap."""
    plain = text if text.isascii() else text.translate(PLAIN_SIGNS)
    for type, pattern in _compiled():
        for match in pattern.finditer(plain, concurrent=False):
            yield Find(*match.span("entity" if match.groupdict().get("entity") else 0), type)

"""Words that a person's name may hold, but which usually mean something else."""

_NEVER_NAMES = """
mr mrs ms miss dr prof jr sr de del da di van von der la bin al the and of
test user guest customer admin name first last new no not unknown none null true false redacted
system assistant tool text type content role parts call response arguments function id
"""
_ALSO_WORDS = """
black white brown green gray grey gold silver rose ruby amber violet olive scarlet ivory pearl coral jade blue
april june august summer winter spring autumn dawn frost snow rain storm weeks
will mark bill grant chase frank hope faith grace sunny victor penny carol drew dean earl pierce wade rich
cook baker carter cooper fisher hunter mason miller parker porter potter turner walker ward king knight bishop
page price cash bond banks best good short long little small young strong sharp swift wise hardy savage
hill wood woods stone field fields brook brooks lake rivers ford forest park lane hall house church
west north south bell ball bush berry bird wolf lamb crane swan fish reed rice bean cherry ginger basil
holly lily daisy iris jasmine love song moon star case head hand foot power powers keys cross marsh glass steel
cotton wall walls gates miles major story street read reading chance link more post well wells burns waters booth watts
"""

NEVER_NAMES = frozenset(_NEVER_NAMES.split())
"""Titles, particles, placeholders and the frame of a message. They are never looked for."""
ALSO_WORDS = frozenset(_ALSO_WORDS.split())
"""In lower case, these count as a name only next to another part of one."""

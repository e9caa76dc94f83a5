// Marks a library as built on torch's stable ABI. ops_build reads the version from the name of this
// section, and then lets the wheel go with every later torch. Linkers keep a note that nothing
// uses.

asm(".pushsection .note.amct.stable_torch." AMCT_STABLE_ABI
    ", \"\", %note\n"
    ".balign 4\n"
    ".long 0, 0, 0\n"
    ".popsection");

ENTRY(start)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) }
  .bss 0x20000000 : { *(.bss .bss.*) }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}

/* Links a program into the plain bytes that its flash would hold. Firmware does not unwind. */
OUTPUT_FORMAT(binary)
ENTRY(start)
SECTIONS {
  .text 0 : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
  .data : { *(.data .data.* .sdata .sdata.*) }
  .bss : { *(.bss .bss.* .sbss .sbss.*) }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab .ARM.extab.* .eh_frame .eh_frame_hdr) }
}

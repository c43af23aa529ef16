MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 16K
  /* Stands for a flash chip that is mapped into memory. */
  QSPI : ORIGIN = 0x00200000, LENGTH = 1M
}

SECTIONS {
  .qspi : { *(.qspi) } > QSPI
} INSERT AFTER .uninit;

ASSERT(SIZEOF(.qspi) > 0, "the weights are not in the external flash");

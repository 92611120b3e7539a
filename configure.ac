AC_PREREQ([2.69])
AC_INIT([tensord], [0.1.0])
AC_CONFIG_SRCDIR([engine/model.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG

AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

PKG_CHECK_MODULES([ENGINE], [libcjson libzip])
PKG_CHECK_MODULES([API], [libturbojpeg spng zlib])
PKG_CHECK_MODULES([SERVER], [libuv libmicrohttpd])
PKG_CHECK_MODULES([CMOCKA], [cmocka])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

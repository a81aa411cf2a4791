import ij.IJ;
import ij.ImagePlus;
import ij.gui.Roi;
import ij.io.RoiDecoder;
import ij.process.ImageStatistics;
import java.io.FileInputStream;
import java.util.zip.ZipInputStream;

/** Prints ImageJ's area and mean of each ROI in a RoiSet, on each of the images named after it. */
public class MeasureRois {
    public static void main(String[] files) throws Exception {
        try (ZipInputStream zip = new ZipInputStream(new FileInputStream(files[0]))) {
            while (zip.getNextEntry() != null) {
                Roi roi = RoiDecoder.openFromByteArray(zip.readAllBytes());
                int frame = Math.max(roi.getTPosition(), roi.getPosition());
                for (int at = 1; at < files.length; at++) {
                    ImagePlus image = IJ.openImage(files[at]);
                    image.setPosition(1, 1, frame);
                    image.setRoi(roi);
                    ImageStatistics measured = image.getStatistics();
                    System.out.println(measured.area + " " + measured.mean);
                }
            }
        }
        System.exit(0);
    }
}
